import asyncio

from audition.web import recent


def test_requests_keep_the_last_settings_while_prefect_hangs(monkeypatch):
    monkeypatch.setattr(recent, "_WAIT_SECONDS", 0.05)

    async def ask():
        answers, reads = asyncio.Queue(), []

        async def read():
            reads.append(None)
            return await answers.get()

        setting = recent.RecentSetting(read, 0, "the default")
        answers.put_nowait("saved")
        seen = [await asyncio.wait_for(setting.get(), 5) for _ in range(4)]
        assert len(reads) == 2
        answers.put_nowait("changed")
        await asyncio.sleep(0.01)
        return [*seen, await setting.get()]

    assert asyncio.run(ask()) == ["saved"] * 4 + ["changed"]


def test_a_setting_in_use_is_read_again_before_anyone_must_wait_for_it():
    async def ask():
        answers = asyncio.Queue()
        setting = recent.RecentSetting(answers.get, 3000, "the default")
        answers.put_nowait("saved")
        await setting.get()
        setting._tried_at -= 2500
        answers.put_nowait("changed")
        early = await setting.get()
        await asyncio.sleep(0)
        return early, setting.last

    assert asyncio.run(ask()) == ("saved", "changed")
