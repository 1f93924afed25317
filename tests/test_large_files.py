"""The streaming JSON reader and the allow-list unpickler."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from occstream import InputError
from occstream.data import json_rows
from occstream.data.pickles import read_pickle

ROWS = [{"a": n, "text": '"}, {"é' * (n % 3), "inner": [{"b": 1}, {"b": {}}] * (n % 2)} for n in range(60)]


@pytest.mark.parametrize("block", [1, 7, 100, 10**6])
@pytest.mark.parametrize("layout", [{"indent": 0}, {"separators": (",", ":")}, {"indent": "\t", "ensure_ascii": False}])
def test_rows_survive_any_cut(tmp_path, monkeypatch, block, layout):
    monkeypatch.setattr(json_rows, "BLOCK_BYTES", block)
    (path := tmp_path / "table.json").write_text(json.dumps(ROWS, **layout), encoding="utf-8", newline="\r\n")
    blocks = list(json_rows.read_blocks(path, dict))
    assert [row for rows in blocks for row in rows] == ROWS
    assert block > 100 or max(map(len, blocks)) < len(ROWS) / 2


@pytest.mark.parametrize("text", ["", "[", '[{"a": 1},', '[{"a": 1} {"a": 2}]', '[{"a": 1}][{"a": 2}]', '[{"a": NaN}]'])
def test_broken_json_is_refused(tmp_path, text):
    (path := tmp_path / "table.json").write_text(text)
    with pytest.raises(InputError, match=r"table\.json: is not a whole JSON list"):
        json_rows.read_rows(path, dict)


def test_a_row_over_the_limit_is_refused(tmp_path):
    (path := tmp_path / "table.json").write_text(json.dumps([{"a": "x" * json_rows.MAX_ROW_BYTES}]))
    with pytest.raises(InputError, match="rows under 8 MiB"):
        json_rows.read_rows(path, dict)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_numpy_values_come_back_as_plain_ones(tmp_path, protocol):
    matrix = np.arange(6.0).reshape(2, 3)
    values = [
        np.int64(2**60),
        np.float32(0.5),
        np.True_,
        np.str_("é"),
        matrix,
        matrix.T,
        matrix.astype(">i2"),
        matrix[:0],
    ]
    content = pickle.dumps(values, protocol)
    for written in (content, content.replace(b"numpy._core.", b"numpy.core."))[: 1 + (protocol < 4)]:  # NumPy 2 and 1.
        (path := tmp_path / "infos.pkl").write_bytes(written)
        assert read_pickle(path) == [value.tolist() for value in values]


def test_a_pickle_cannot_run_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for value, message in ((Touch(), "asks for"), (np.array([Touch()]), "holds NumPy values of type 'O8'")):
        (path := tmp_path / "infos.pkl").write_bytes(pickle.dumps({"data_list": [value]}))
        with pytest.raises(InputError, match=f"infos.pkl: {message}"):
            read_pickle(path)
    assert not (tmp_path / "ran").exists()
    pickle.loads(pickle.dumps(Touch()))
    assert (tmp_path / "ran").exists()
