from kerastrain.records.listing import image_files
from tests.records.making import encoded, picture, put


def names(folder):
    return [path.relative_to(folder).as_posix() for path in image_files(folder)]


def test_sorted_as_a_person_would_and_without_junk(tmp_path):
    put(
        tmp_path,
        ["10.png", "2.png", "b/1.JPG", "bare", "._2.png", "__MACOSX/2.png", ".ipynb_checkpoints/2.png"],
    )
    put(
        tmp_path,
        {"Thumbs.db": encoded(picture(0)), ".DS_Store": "x", "cars.txt": "BMW " * 20, "empty.jpg": ""},
    )
    assert names(tmp_path) == ["2.png", "10.png", "b/1.JPG", "bare", "empty.jpg"]


def test_links_are_followed_and_loops_end(tmp_path):
    root = put(tmp_path / "in", ["a/1.png", "b/2.png"])
    put(tmp_path, ["elsewhere/3.png"])
    (root / "c").symlink_to(tmp_path / "elsewhere")
    (root / "a/up").symlink_to("..")
    (root / "a/above").symlink_to("../..")
    (root / "a/self").symlink_to("self")
    (root / "a/to_b").symlink_to("../b")
    (root / "b/to_a").symlink_to("../a")
    assert names(root) == ["a/1.png", "a/to_b/2.png", "b/2.png", "b/to_a/1.png", "c/3.png"]
