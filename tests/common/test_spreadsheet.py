import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csirig.common.errors import InputError
from csirig.common.spreadsheet import read_sheet


def points(folder, text):
    path = folder / "points.csv"
    path.write_bytes(text.encode())
    return read_sheet(path, ("x_mm", "y_mm")).numbers("x_mm", "y_mm")


@pytest.mark.parametrize(
    "text",
    [
        "x_mm,y_mm\n1.5,1250\n-3,4\n",
        "\ufeffX (mm);Y (mm)\r\n1,5;1250\r\n-3;4\r\n",
        "Survey, May\n\nx\ty\tnote\n1.5\t1 250\tby the door\n\t\t\n\u22123\t4\n",
        'y,x\n"1,250",1.5\n4,-3\n',
        "x;y\n1,5;1.250\n-3;4",
        "x [m] , y [cm]\n0.0015 , 125\n-0.003 , 0.4\n",
        "name,x,y\na,1.5,1250\nb,-3,4\nTotal,-1.5,1254\n",
        "x  y\n1.5   1250\n# a remark\n-3  4\n",
        "# time x y\n0 1.5 1250\n1 -3 4\n",
        "#\tx\ty\n1.5\t1250\n-3\t4\n",
        "```\nx,y\n(cm),m\n0.15,1.25\n-0.3,0.004\n```\n",
        "x_m,y_m\nm,m\n0.0015,1.25\n-0.003,0.004\n",
        "#,x,y\n1,1.5,1250\n2,-3,4\n",
        "# x y\n1 1.5 1250\n2 -3 4\n",
        "t [s] x [cm] y (Meters)\n0 0.15 1.25 \n1 -0.3 0.004 \n",
    ],
)
def test_files_as_people_save_them_give_the_same_numbers(tmp_path, text):
    np.testing.assert_allclose(points(tmp_path, text), [[1.5, 1250], [-3, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4\n", "names the columns x_mm, y_mm"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n3,\n", "line 3, y_mm"),
        ("x,y\n1,2\n#N/A,3\n", "'#N/A' is not a number"),
        ("x,y\n1,two\n", "'two' is not a number"),
        ("x,y\n1,5,2,5\n", "more cells than the header"),
        ("x;y\n1,250;5\n", "thousands separator"),
        ("x;y\n1.250;5\n", "thousands separator"),
        ("x;y\n1.5;2,5\n", "not a number"),
        ("point name x y\n7 1 2\n", "4 words and the rows 3 cells"),
        ("x_mm,y_mm\nm,m\n1,2\n", "x_mm cannot be in 'm'"),
        ("x,x_mm,y\n1,2,3\n", "two columns"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        points(tmp_path, text)


@given(
    st.lists(st.tuples(*[st.integers(-(10**7), 10**7)] * 2), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), ("|", ".")]),
)
def test_any_numbers_survive_any_dialect(tmp_path_factory, rows, dialect):
    separator, decimal = dialect
    lines = [separator.join(f"{value / 100:.2f}".replace(".", decimal) for value in row) for row in rows]
    read = points(tmp_path_factory.mktemp("sheet"), "\n".join([f"x{separator}y", *lines]))
    np.testing.assert_allclose(read, np.array(rows) / 100)


@pytest.mark.parametrize(
    ("row", "numbers"),
    [("1.5,2.5,7,3.25", [1.5, 2.5]), ("1,5,2,5", None), ("1,250.5,2.5", None), ("1.5,2,500.5", None)],
)
def test_cells_without_a_heading_pass_only_if_no_number_was_split(tmp_path, row, numbers):
    (path := tmp_path / "t.csv").write_text(f"x,y\n0.5,0.5\n{row}\n")
    if numbers:
        assert read_sheet(path, ("x_mm", "y_mm"), ragged=True).numbers("x_mm", "y_mm")[1].tolist() == numbers
    else:
        with pytest.raises(InputError, match="line 3: more cells"):
            read_sheet(path, ("x_mm", "y_mm"), ragged=True)
