from audition.registry.database import Database


class Votes:
    def __init__(self, database: Database) -> None:
        self._database = database
