"""Simulated users of an app, who reach a real stack only through its gateway, with an app's key."""

import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai

from audition import Client
from tests.support.stack import eventually

OPENINGS = [
    f"{start} {subject}."
    for start in ("I have been thinking about", "Tell me a little about", "I am not sure about")
    for subject in ("my garden", "the sea", "moving house", "learning to cook", "an old friend")
]


def app_on(stack):
    return Client(stack.client.gateway_url, stack.client.create_key("shop", "app").key)


class Users:
    """Each retries until `likes` a reply. In a battle, each votes for the reply that is liked."""

    def __init__(self, app, likes, count=40):
        self._app, self._likes, self._count, self._random = app, likes, count, random.Random(0)

    def chat(self, channel, conversations):
        """Returns the share of first replies that were liked."""

        def converse(number):
            user, said = number % self._count, OPENINGS[number // self._count % len(OPENINGS)]
            for tries in range(3):
                reply = self._app.channel_chat(channel, said, user_id=user)
                is_liked = self._likes(reply.model_output.strip())
                self._app.feedback(reply, "continue" if is_liked else "retry")
                if is_liked:
                    return tries == 0
            return False

        with ThreadPoolExecutor(4) as pool:
            return sum(pool.map(converse, range(conversations))) / conversations

    def vote(self, battles):
        for _ in range(battles):
            said, user = self._random.choice(OPENINGS), self._random.randrange(self._count)
            battle = self._app.battle(said, user_id=user)
            a, b = self._likes(battle.reply_a), self._likes(battle.reply_b)
            self._app.vote(battle, "tie" if a == b else "a" if a else "b")


class SteadyLoad:
    """Two users for each gateway, one of whom streams. OpenAI's client is told not to retry."""

    def __init__(self, gateway_urls, key, channel):
        self.failures, self.answers, self.handed_over = [], Counter(), 0
        self._urls, self._key, self._channel = gateway_urls, key, channel
        self._latest, self._is_over = {}, threading.Event()

    @contextmanager
    def running(self):
        users = list(itertools.product(self._urls, (False, True)))
        self._latest = dict.fromkeys(users)
        with ThreadPoolExecutor(len(users)) as pool:
            chatting = [pool.submit(self._keep_chatting, *user) for user in users]
            try:
                yield self
            finally:
                self._is_over.set()
        for each in chatting:
            each.result()

    def until_all_get(self, model):
        eventually(lambda: set(self._latest.values()) == {model} or self.failures, 300)

    def _keep_chatting(self, url, streams):
        chat = {"model": self._channel, "messages": [{"role": "user", "content": OPENINGS[1]}]}
        with openai.OpenAI(base_url=f"{url}/v1", api_key=self._key, max_retries=0) as client:
            while not self._is_over.wait(0.02):
                try:
                    answer = client.chat.completions.create(**chat, stream=streams)
                    models = [chunk.model for chunk in answer] if streams else [answer.model]
                except openai.OpenAIError as error:
                    self.failures.append(error)
                    continue
                self._latest[url, streams] = models[-1]
                self.answers[models[-1]] += 1
                self.handed_over += len(set(models)) > 1
