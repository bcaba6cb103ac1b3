import pytest

from audition.base.errors import PermanentError, TransientError
from audition.prompting.chat import Reply
from audition.scoring.stress import enforce, run_stress, stress_report

PERCENTILES = ["5", "10", "20", "30", "40", "50", "60", "70", "80", "90", "95", "99"]
# Two of the predecessor's real runs: latencies, mean and percentiles.
REFERENCE = [
    (
        [
            5.141484498977661,
            4.20534086227417,
            4.214126110076904,
            3.6193079948425293,
            3.709124803543091,
        ],
        4.1778768539428714,
        [
            3.637271356582642,
            3.655234718322754,
            3.6911614418029783,
            3.8083680152893065,
            4.006854438781739,
            4.20534086227417,
            4.2088549613952635,
            4.212369060516357,
            4.399597787857056,
            4.770541143417359,
            4.956012821197509,
            5.10439016342163,
        ],
    ),
    (
        [
            2.493412971496582,
            1.7576768398284912,
            1.7298376560211182,
            1.729496717453003,
            1.7553520202636719,
        ],
        1.8931552410125732,
        [
            1.729564905166626,
            1.729633092880249,
            1.7297694683074951,
            1.734940528869629,
            1.7451462745666504,
            1.7553520202636719,
            1.7562819480895997,
            1.7572118759155273,
            1.9048240661621094,
            2.1991185188293456,
            2.3462657451629636,
            2.463983526229858,
        ],
    ),
]


def reply(text):
    return Reply(model_input="", model_output=text, candidates=[])


@pytest.mark.parametrize(("latencies", "mean", "percentiles"), REFERENCE)
def test_reproduces_the_predecessors_reports(latencies, mean, percentiles):
    report = stress_report(latencies)
    assert report.mean == pytest.approx(mean, rel=1e-12)
    assert list(report.percentiles) == PERCENTILES
    assert list(report.percentiles.values()) == pytest.approx(percentiles, rel=1e-12)


def test_one_latency_is_every_percentile():
    assert stress_report([2.0]).percentiles == dict.fromkeys(PERCENTILES, 2.0)


def test_the_warm_up_is_sent_and_not_counted():
    sent = []

    def chat(request):
        sent.append(request)
        if len(sent) == 1:
            raise TransientError("chat_timeout", "Cold.", "")
        return reply("Hello")

    report = run_stress(chat, 5)
    assert (len(sent), len(report.latencies), report.failed) == (6, 5, 0)


def test_one_failed_request_fails_the_check_and_says_why():
    def chat(request):
        if request.seed == 2:
            raise TransientError("service_unreachable", "It went away.", "")
        return reply("Hello")

    with pytest.raises(PermanentError, match=r"stress_failed.*1 of 5.*It went away"):
        enforce(run_stress(chat, 5), max_latency=1000)


def test_only_empty_replies_fail_the_check_and_some_do_not():
    with pytest.raises(PermanentError, match="empty_replies"):
        enforce(run_stress(lambda request: reply(" \t"), 3), max_latency=1000)
    report = run_stress(lambda request: reply("Hi" if request.seed == 1 else ""), 3)
    enforce(report, max_latency=1000)
    assert report.empty == 2


def test_latency_over_the_limit_fails_with_both_figures():
    enforce(stress_report([1.0, 3.0]), max_latency=2)
    with pytest.raises(PermanentError, match=r"too_slow.*2 s.*1\.5 s"):
        enforce(stress_report([1.0, 3.0]), max_latency=1.5)
