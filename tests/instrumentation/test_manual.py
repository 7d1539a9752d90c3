import inspect
import re
from pathlib import Path

import truepath
from tests.instrumentation.support import adds_up, execute, run_ids

MANUAL = (Path(__file__).parents[2] / "docs" / "decorators.md").read_text()


def test_the_examples_run(sink, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)).replace("http://localhost:4318", sink.url)
    assert execute(code, sink.url, tmp_path) == ("", "")
    assert len(run_ids(sink.spans)) == 4 and adds_up(sink.spans)


def test_every_setting_is_listed():
    table = MANUAL.partition("## Settings")[2]
    assert [name for name in inspect.signature(truepath.configure).parameters if f"`{name}`" not in table] == []
