"""The pages. They read through the operations, and change things only through the API's routes."""

from audition.web.pages import chats, entrance, leaderboard, operating, submissions, submit

ROUTERS = [each.router for each in (entrance, leaderboard, chats, submit, submissions, operating)]
