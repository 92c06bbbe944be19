import copy
import pickle

from pydantic import BaseModel

from memtrial.core.errors import InputError
from memtrial.core.remedy import Finish, Message, Option, for_a_saved_report, worded
from memtrial.scoring.summary import Advised


def test_an_error_reads_as_the_terminal_words_it_and_keeps_its_remedies_when_pickled():
    error = InputError("t is a file. Choose a folder with ", Option("-o"), ".")
    for same in (error, pickle.loads(pickle.dumps(error)), copy.deepcopy(error)):
        assert str(same) == "t is a file. Choose a folder with -o."
        assert Option("-o") in ("Note: " + same.message + " Now.").parts


def test_a_model_keeps_remedies_and_dumps_plain_strings():
    class Report(BaseModel):
        warnings: list[Advised]

    report = Report(warnings=["Plain.", Message("Missing. ", Finish("run", "/home/me/my t"))])
    said = ["Plain.", "Missing. Run: memtrial run -o '/home/me/my t'"]
    assert [type(each) for each in report.model_dump()["warnings"]] == [str, str]
    assert Report.model_validate_json(report.model_dump_json()).warnings == said
    assert Report.model_json_schema()["properties"]["warnings"]["items"] == {"type": "string"}
    saved = worded(report.warnings[1], for_a_saved_report)
    assert saved == "Missing. Run: memtrial run -o 'my t'"
