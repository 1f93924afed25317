import json

import pytest
import toy

from occstream.benchmarking import growth, step, stream, training
from occstream.benchmarking.table import Row, Setting


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    return toy.write_recording(tmp_path_factory.mktemp("bench") / "toy", frames=8)


def test_a_row_says_whether_its_target_is_met():
    assert str(Row("a", 1234.5, "ms", p99=2.345)).split() == ["a", "1,234", "ms", "p99", "2.35"]
    verdicts = [
        str(Row("a", 3, "×", **{bound: limit})).split()[-1] for bound in ("at_most", "at_least") for limit in (2, 4)
    ]
    assert verdicts == ["missed", "met", "met", "missed"]


def test_the_command_prints_and_writes_one_table(drive, run, command, tmp_path):
    table = tmp_path / "table.json"
    arguments = ["bench", "--parts", "step", "--data", drive, "--model", run, "--device", "cpu", "--json", table]
    with pytest.raises(SystemExit, match="is a folder"):
        command(*arguments[:-1], tmp_path)
    table.write_text("my notes")
    with pytest.raises(SystemExit, match="something other than a speed table"):
        command(*arguments)
    table.unlink()
    printed, rows = command(*arguments), [Row(**row) for row in json.loads(table.read_text())["step"]]
    assert all(str(row) in printed for row in rows)
    assert len([row for row in rows if row.p99 and row.p99 >= row.value > 0]) == 1 + len(step._STAGES)


@pytest.mark.parametrize("part", [growth, stream, training])
def test_parts_measure_their_targets(part, drive, run, tmp_path):
    rows = list(part.rows(Setting(drive, run, "cpu", 20, tmp_path)))
    assert all(row.value > 0 for row in rows) and any(row.at_most for row in rows)
