import pytest

from audition.base.polling import wait_until


def test_polling_ends_with_the_first_true_answer():
    answers = iter([None, [], "there", "unasked"])
    assert wait_until(lambda: next(answers), every=0) is True
    assert list(answers) == ["unasked"]


def test_polling_gives_up_at_its_deadline_and_hides_no_error():
    assert wait_until(lambda: False, every=0, seconds=0) is False
    with pytest.raises(ZeroDivisionError):
        wait_until(lambda: 1 / 0, every=0)
