from audition.registry.database import Database


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database
