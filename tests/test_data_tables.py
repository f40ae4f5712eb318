import pytest

from gecnn.errors import InputError
from tests.pictures import GIVEN, LABELS, NUMBERS, Prepared, pairs, write_folder


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    write_folder(folder := tmp_path_factory.mktemp("table"), "all images/{number}.png")
    return folder


def table(root, head, row, end="\n", tail=""):
    rows = [
        row.format(
            path=f"all images/{at}.png",
            at=at,
            label=label,
            number=number,
            split=split,
            hot=",".join("01"[number == place] for place in range(3)),
            root=root,
        )
        for at, (label, number, split) in enumerate(zip(LABELS, NUMBERS.tolist(), GIVEN, strict=True))
    ]
    (root / "labels.CSV").write_bytes((head + end.join(rows) + end + tail).encode())
    return root / "labels.CSV"


@pytest.mark.parametrize(
    "form",
    [
        ("path,label\n", "{path},{label}"),
        ("", "{label},{path}"),
        ("\ufeffKlasse;Datei\r\n", "{label};all images\\{at}.png", "\r\n", ";\r\n\r\n"),
        ("sep=;\nMy pets;;\n\nfile;class;\n", '"{path}"; {label} ;'),
        ("image\tspecies\r", "./{path}\t{label}", "\r"),
        (",filename,class_id,class_name,width\n", "{at},{at}.png,{number},{label},6"),
        ("id,file,kind\n", "{at},{root}/{path},{label}"),
        ("", "{at}.png {label}"),
        ("filename,bird,cat,dog\n", "{path},{hot}"),
    ],
)
def test_each_way_to_write_a_table_gives_the_same_images_and_labels(form, root):
    assert Prepared(table(root, *form)).pairs() == pairs()


@pytest.mark.parametrize("number", ["{number}", "{number}.0", "{number}E+00"])
def test_labels_may_be_numbers(number, root):
    assert Prepared(table(root, "", "{path}," + number)).pairs() == pairs(labels=NUMBERS)


@pytest.mark.parametrize("head", ["", "Fold,Path,Label\n"])
def test_a_column_may_give_the_splits(head, root):
    assert Prepared(table(root, head, "{split},{path},{label}")).has_the_given_splits()


@pytest.mark.parametrize(
    ("head", "row", "tail", "message"),
    [
        ("path,label\n", "{path},{label}", "gone.png,cat", "line 62: there is no file 'gone.png'"),
        ("", "{path},{label}", "all images/0.png,", "line 61: all images/0.png has no label"),
        ("", "{path},{label}", "all images/0.png,dog", "lines 1 and 61: .* both 'bird' and 'dog'"),
        ("", "{path},{label}", "all images/0.png,dog,big", "line 61: it has over 2 cells"),
        ("", "{path},{label},{split}", "all images/0.png,bird,tset", "line 61: the split 'tset'"),
        ("path,kind,owner\n", "{path},{label},x{split}", "", "could be in the columns 'kind', 'owner'"),
        ("path,a,b,c\n", "{path},{hot}", "all images/0.png,1,1,0", "line 62: it marks 2 classes"),
        ("", "{path},{number}", "all images/0.png,NaN", "line 61: all images/0.png has no label"),
        ("path,kind,split\n", "{path},,{split}", "", "line 2: all images/0.png has no label"),
        ("", "{path},{split}", "", "no column of labels"),
        ("label,pixel1\n", "{number},{at}", "", "no rows with both an image's path"),
    ],
)
def test_a_fault_is_named_with_its_line(head, row, tail, message, root):
    with pytest.raises(InputError, match=message):
        Prepared(table(root, head, row, tail=tail))


def test_a_flat_folder_points_to_the_table_in_it(root):
    table(root, "", "{path},{label}")
    with pytest.raises(InputError, match=r"name that: .*labels\.CSV"):
        Prepared(root)
