import pytest

from headrace.actors.executor.ceiling import Grant, grant
from headrace.actors.executor.folders import Folders
from headrace.actors.executor.specs import Specs
from headrace.agent.folder import load_agent
from headrace.errors import SetupError
from headrace.messages.sandbox import Credential, SandboxPolicy
from headrace.testing import call
from tests.support.waiting import content_of

KEY = Credential("a.test", "Bearer ${KEY}")
CEILING = SandboxPolicy(
    "container",
    image="one",
    images=("two",),
    allow_hosts=("a.test", "*.b.test", "*.0.0.5"),
    setup_hosts=("mirror.test",),
    env={"GIVEN": "${GIVEN}"},
    credentials={"key": KEY},
)


def test_a_revision_can_tighten_the_ceiling_and_never_loosen_it():
    wish = SandboxPolicy("local", False, ("/a",), ("/b",), False, max_memory_mib=1 << 20, timeout_secs=5)
    narrowed = grant(wish, SandboxPolicy())
    assert narrowed.policy == SandboxPolicy(timeout_secs=5)
    assert "the sandbox `local`, an open network, reading /a, writing /b." in narrowed.narrowed
    assert grant(SandboxPolicy(), wish) == Grant(SandboxPolicy(timeout_secs=5))
    assert grant(wish, wish) == Grant(wish)


def test_an_agent_gets_the_executors_backend_and_of_the_rest_only_what_it_asks_for():
    assert grant(SandboxPolicy(), CEILING) == Grant(SandboxPolicy("container", image="one"))
    wish = SandboxPolicy(
        "container",
        image="two",
        allow_hosts=("A.test:443", "x.y.b.test", "*.c.b.test"),
        setup_hosts=("mirror.test", "a.test"),
        env={"GIVEN": "${GIVEN}", "PLAIN": "$${GIVEN}"},
        credentials={"key": KEY},
    )
    assert grant(wish, CEILING) == Grant(wish)
    listed = SandboxPolicy(deny_network=False, allow_hosts=("a.test",))
    assert grant(SandboxPolicy(deny_network=False), listed).policy.deny_network


def test_an_image_that_the_backend_cannot_run_is_not_dropped_in_silence():
    wish = SandboxPolicy(image="one")
    assert "not in the image one" in grant(wish, wish).narrowed
    assert grant(wish, CEILING) == Grant(SandboxPolicy("container", image="one"))


@pytest.mark.parametrize(
    ("wish", "named"),
    [
        ({"backend": "microsandbox"}, "the sandbox `microsandbox`"),
        ({"image": "three"}, "the image three"),
        *(({"allow_hosts": (host,)}, f"the host {host}") for host in ("b.test", "ab.test", "a.test:22", "10.0.0.5")),
        ({"allow_hosts": ("mirror.test",)}, "the host mirror.test"),
        ({"setup_hosts": ("*.test",)}, "the setup host *.test"),
        ({"env": {"GIVEN": "${OTHER}"}}, "the variable GIVEN"),
        ({"credentials": {"key": Credential("x.b.test", KEY.value)}}, "the credential key"),
    ],
)
def test_what_the_executor_does_not_permit_is_refused_by_name(wish, named):
    assert f"does not permit {named}." in grant(SandboxPolicy(**wish), CEILING).refusal


@pytest.mark.parametrize(
    ("ceiling", "cause"),
    [
        ({"backend": "local", "backends": ("default",)}, "not among the `backends`"),
        ({"backend": "container"}, "needs an image"),
        ({"backend": "local", "allow_hosts": ("a.test",)}, "cannot hold commands to `allow_hosts`"),
        ({"credentials": {"key": KEY}}, "Add that to `allow_hosts`"),
        ({"env": {"A": "${TEST_UNSET}"}}, "TEST_UNSET is not set"),
    ],
)
def test_an_executor_does_not_start_with_a_policy_that_it_cannot_keep(ceiling, cause, tmp_path):
    with pytest.raises(SetupError, match=cause):
        Specs(SandboxPolicy(**ceiling), Folders(tmp_path), None)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('allow_hosts = ["https://a.test/"]', "with no scheme or path"),
        ('credentials.a = { host = "a.test", value = "hunter2" }', "so that no secret is stored"),
        ('env.API_TOKEN = "hunter2"', "holds a secret"),
        ('setup_files = ["../lock"]', "a file's path in the workspace"),
    ],
)
def test_a_wrong_setting_is_refused_and_no_secret_is_repeated(make_agent, line, cause):
    with pytest.raises(SetupError, match=cause) as refusal:
        load_agent(make_agent({"headrace.toml": f"[sandbox]\n{line}"}))
    assert "hunter2" not in str(refusal.value)


def test_a_bare_executor_says_what_it_refused_and_takes_its_ceiling_from_the_global_file(
    cli, server, model, make_agent, tmp_path
):
    settings = '[sandbox]\nenv.GIVEN = "${TEST_SECRET}"\n'
    model.script = lambda request: "done" if request.texts("tool") else call("bash", command="echo ${#GIVEN} $GIVEN")
    folder = make_agent({"headrace.toml": settings + "deny_network = false"})
    cli.serve("up", "--nats", server.url, "--agent", folder, "--model", "openai/scripted", "--without", "executor")
    (home := tmp_path / "elsewhere").mkdir()
    cli.env |= {"HEADRACE_HOME": str(home), "TEST_SECRET": "only-for-commands"}
    executor = cli.serve("actor", "executor", "--nats", server.url)
    refused = cli.json("submit", "Work.", "--nats", server.url, "--wait", status=1)
    assert refused["reason"] == "sandbox_refused" and "the variable GIVEN" in refused["error"]
    executor.terminate()
    executor.wait()

    (home / "config.toml").write_text(settings)
    cli.serve("actor", "executor", "--nats", server.url)
    assert cli.json("submit", "Work.", "--nats", server.url, "--wait")["state"] == "completed"
    assert model.requests[-1].texts("tool")[-1].startswith("17 ***\n[This run works without what its executor")
    stored = [file for file in tmp_path.glob("store-*/**/*") if file.is_file()]
    assert stored and not any(b"only-for-commands" in content_of(file) for file in stored)


@pytest.mark.parametrize("listed", ["a.test", "*.test"])
def test_an_open_network_does_not_open_a_setup_credential_to_commands(listed):
    for_setup = {"setup_hosts": ("a.test",), "credentials": {"key": KEY}}
    ceiling = SandboxPolicy(deny_network=False, **for_setup)
    assert (
        "the credential key outside setup" in grant(SandboxPolicy(allow_hosts=(listed,), **for_setup), ceiling).refusal
    )
    assert not grant(SandboxPolicy(allow_hosts=("b.test",), **for_setup), ceiling).refusal
