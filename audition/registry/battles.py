from audition.registry.database import Database


class Battles:
    def __init__(self, database: Database) -> None:
        self._database = database
