import pytest

from gecnn.errors import InputError
from tests.pictures import COLOUR, GIVEN, LABELS, NUMBERS, Prepared, pairs, write_folder


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    write_folder(folder := tmp_path_factory.mktemp("table"), "all images/{number}.png")
    return folder


def table(root, head, row, end="\n", tail=""):
    rows = [
        row.format(
            path=f"all images/{at}.png",
            at=at,
            tenth=at % 10,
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
        ("id,breed\n", "{at:03},{label}"),
        ("path,y,width\n", "/on/another/machine/{path},{label},{tenth}"),
        ("path,label,age_category,patient_sex\n", "{path},{label},a{tenth},s{tenth}"),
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
        ("path,kind,owner\n", "{path},{label},x{split}", "", "columns 'kind' .*, 'owner' .* --label"),
        ("path,a,b,c\n", "{path},{hot}", "all images/0.png,1,1,0", "line 62: it marks 2 classes"),
        ("", "{path},{number}", "all images/0.png,NaN", "line 61: all images/0.png has no label"),
        ("path,kind,split\n", "{path},,{split}", "", "no column of labels"),
        ("path,label,split\n", "{path},{label},{number}", "", "--split split=VALUE .* --split none"),
        (
            "path,a,b,c\n",
            "{path},{hot}",
            "all images/0.png,n/a,1,0",
            "line 62: 'n/a' in the column 'a' is not",
        ),
        ("gone7,dog\n", "{at},{label}", "", "line 1: there is no file 'gone7'"),
        ("path,label,valid\n", "{path},{label},1", "", "marks most rows"),
        ("path,label,farm_id\n", "{path},{label},{tenth}", "", "'farm_id' .* --group none"),
        ("", "{path},{split}", "", "no column of labels"),
        ("label,pixel1\n", "{label},x{at}", "", "no column of image files.*data.image_dir"),
    ],
)
def test_a_fault_is_named_with_its_line(head, row, tail, message, root):
    with pytest.raises(InputError, match=message):
        Prepared(table(root, head, row, tail=tail))


def test_a_folder_without_classes_is_read_by_the_table_in_it(root):
    table(root, "", "{path},{label}")
    assert Prepared(root).pairs() == pairs()


@pytest.mark.parametrize("label", ["Kind", 3, "kind"])
def test_a_column_is_named_or_numbered_and_the_others_are_said_to_be_left_out(label, root):
    data = Prepared(table(root, "path,label,Kind\n", "{path},x{tenth},{label}"), label=label)
    assert data.pairs() == pairs() and "left out the columns 'label'" in data.said


def test_a_misspelt_column_gets_the_choices(root):
    with pytest.raises(InputError, match=r"no column 'speces' for --label; .*did you mean species"):
        Prepared(table(root, "path,species\n", "{path},{label}"), label="speces")


def test_one_hot_columns_may_be_headed_by_numbers(root):
    assert Prepared(table(root, "id,0,1,2\n", "{at},{hot}")).pairs() == pairs(labels=NUMBERS)


def test_one_fold_can_be_the_test_split(root):
    data = Prepared(table(root, "path,label,fold\n", "{path},{label},{tenth}"), split="fold=3")
    assert data.pairs("test") == pairs(COLOUR[3::10], LABELS[3::10])


def test_invalid_rows_are_left_out_on_request(root):
    path = table(root, "", "{path},{label}", tail="gone.png,cat\nall images/0.png,dog")
    data = Prepared(path, skip_invalid=True)
    assert data.pairs() == pairs(COLOUR[1:], LABELS[1:]) and "gone.png" in data.said
