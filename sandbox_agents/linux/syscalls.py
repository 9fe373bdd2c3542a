"""The numbers of the system calls that the sandbox makes or filters."""

import platform
import sys

_TABLE = """
add_key:248:217 bind:49:200 bpf:321:280 capset:126:91 chmod:90: chown:92: clone:56:220 clone3:435: connect:42:203
creat:85: fanotify_init:300:262 fchmod:91:52 fchmodat:268:53 fchmodat2:452:452 fchown:93:55 fchownat:260:54
fcntl:72:25 fgetxattr:193:10 flistxattr:196:13 fremovexattr:199:16 fsetxattr:190:7 futimesat:261: getxattr:191:8
inotify_init:253: inotify_init1:294:26 io_uring_setup:425:425 ioctl:16:29 ioprio_set:251:30 keyctl:250:219 kill:62:129
landlock_add_rule:445:445 landlock_create_ruleset:444:444 landlock_restrict_self:446:446 lchown:94: lgetxattr:192:9
link:86: linkat:265:37 listen:50:201 listxattr:194:11 llistxattr:195:12 lremovexattr:198:15 lsetxattr:189:6 mknod:133:
mknodat:259:33 mount:165:40 mount_setattr:442:442 move_mount:429:429 mq_open:240:180 mq_unlink:241:181 msgctl:71:187
msgget:68:186 msgrcv:70:188 msgsnd:69:189 open:2: open_tree:428:428 openat:257:56 openat2:437:437
perf_event_open:298:241 pidfd_getfd:438:438 pidfd_send_signal:424:424 pivot_root:155:41 prctl:157:167
prlimit64:302:261 removexattr:197:14 request_key:249:218 rt_sigqueueinfo:129:138 rt_tgsigqueueinfo:297:240
sched_setaffinity:203:122 sched_setattr:314:274 sched_setparam:142:118 sched_setscheduler:144:119 seccomp:317:277
semctl:66:191 semget:64:190 semop:65:193 semtimedop:220:192 sendmmsg:307:269 sendmsg:46:211 sendto:44:206
setns:308:268 setpriority:141:140 setxattr:188:5 shmat:30:196 shmctl:31:195 shmget:29:194 socket:41:198
socketpair:53:199 syslog:103:116 tgkill:234:131 tkill:200:130 truncate:76:45 umount2:166:39 unlink:87: unlinkat:263:35
unshare:272:97 userfaultfd:323:282 utime:132: utimensat:280:88 utimes:235:
"""
"""name:x86-64:arm64. The older calls do not exist on arm64."""

MACHINE = platform.machine() if sys.maxsize > 1 << 32 else "a 32-bit Python"
_COLUMN, AUDIT_ARCH = {"x86_64": (1, 0xC000003E), "aarch64": (2, 0xC00000B7)}.get(MACHINE, (0, 0))
_ROWS = [row.split(":") for row in _TABLE.split()]

KNOWN = frozenset(row[0] for row in _ROWS)
NUMBERS = {row[0]: int(row[_COLUMN]) for row in _ROWS if _COLUMN and row[_COLUMN]}
NAMES = {number: name for name, number in NUMBERS.items()}
LAST_REVIEWED = 462
"""Later calls, such as `setxattrat`, are answered as an older kernel would."""
