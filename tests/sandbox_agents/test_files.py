from headrace.sandbox_agents.wire import Edit, List, Read, Write


def test_an_edit_keeps_line_endings_bom_mode_and_links(both_box):
    (file := both_box.workspace / "f").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n\xe9\r\n")
    file.chmod(0o775)
    (both_box.workspace / "link").symlink_to("f")
    assert not both_box(Edit("link", "one\ntwo", "1\n2\n3")).is_error
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"\xef\xbb\xbf1\r\n2\r\n3\r\n\xe9\r\n", 0o775)


def test_errors_name_their_cause(box):
    box("echo aaa >f; printf '\\0' >binary; mkfifo pipe")
    for action, cause in (
        (Edit("f", "aa", "b"), "occurs 2 times"),
        (Edit("f", "z", "b"), "does not occur"),
        (Edit("f", "", "b"), "is empty"),
        (Read("missing"), "No such file"),
        (Read("."), "is a folder"),
        (Read("pipe"), "not a regular file"),
        (Read("binary"), "not text"),
        (Read("f", 9), "only 1 lines"),
        (Write("a\0", ""), "NUL"),
        (List("f"), "Not a directory"),
    ):
        done = box(action)
        assert done.is_error and cause in done.text


def test_a_write_that_fails_leaves_the_old_file(box):
    box(Write("f", "old"))
    assert "too large" in box(Write("f", "x" * (2 << 20)), max_file_mib=1).text
    assert (box(Read("f")).text, box(List(".")).text) == ("old", "f")


def test_long_files_and_listings_come_in_parts(box):
    box("seq 1000 >f; mkdir many; touch many/{1..200}")
    assert box(Read("f"), max_output_bytes=256).text.endswith("\n88\n[More follows. Read on with first_line = 89.]")
    assert box(Read("f", 999, 5)).text == "999\n1000\n"
    listing = box(List("."), max_output_bytes=256).text
    assert listing.startswith("f\nmany/\n") and "There is more" in listing
