"""The endpoint judge, with default settings, against servers that differ from one another."""

import json

import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from audition.prompting.chat import ChatRequest
from audition.scoring.endpoint import Endpoint, RubricJudge
from audition.scoring.judging import Case
from audition.scoring.topic import Topic
from tests.support.scripted import ScriptedJudge, served

NO_TEMPERATURE = {"error": {"param": "temperature", "code": "unsupported_value"}}


def judged(replies, refusal=lambda body: None, content=lambda text: text, **settings):
    """Whether each reply passed, and the temperature of each request."""
    app, scripted, temperatures, passed = FastAPI(), ScriptedJudge(), [], []

    @app.post("/chat/completions")
    async def complete(request: Request):
        body = await request.json()
        temperatures.append(body.get("temperature"))
        if error := refusal(body):
            return JSONResponse(error, 400)
        answer = await scripted.complete(request)
        return {"choices": [{"message": {"content": content(text_of(answer))}}]}

    with served(app) as url:
        endpoint = Endpoint(base_url=url, model="judge", concurrency=1, **settings)
        cases = [Case(reply, ChatRequest(), reply) for reply in replies]
        judge = RubricJudge(endpoint, None, Topic("own", {}, "Be kind."))
        judge.judge(cases, lambda case, verdict: passed.append(verdict.passed))
    return passed, temperatures


def text_of(answer):
    return answer["choices"][0]["message"]["content"]


def refuses_a_temperature(body):
    return "temperature" in body and NO_TEMPERATURE


def test_a_model_that_refuses_temperature_0_is_asked_without_it_from_then_on():
    assert judged(["kind", "rude"], refuses_a_temperature) == ([True, False], [0, None, None])


def test_another_temperature_is_the_operators_choice_and_stays():
    warm = {"temperature": 0.3}
    assert judged(["kind"], refuses_a_temperature, parameters=warm) == ([None], [0.3])


def test_a_filter_that_quotes_the_word_does_not_change_the_temperature():
    def filters(body):
        return "fever" in json.dumps(body) and {"error": "Blocked: your temperature is a fever"}

    assert judged(["fever", "kind"], filters) == ([None, True], [0, None, 0])


def in_parts(text):
    thought = [{"type": "text", "text": text.replace('"pass"', '"fail"')}]
    return [
        {"type": "thinking", "thinking": thought},
        {"type": "text", "text": text[:12]},
        {"type": "reasoning", "text": thought[0]["text"]},
        {"type": "text", "text": text[12:]},
    ]


def test_content_in_parts_is_joined_without_the_thinking():
    assert judged(["kind", "rude"], content=in_parts)[0] == [True, False]


@pytest.mark.parametrize("parts", [[], [None], ["pass"], [{"type": "text", "text": 1}], [{}]])
def test_parts_without_text_are_unreadable(parts):
    assert judged(["kind"], content=lambda text: parts)[0] == [None]
