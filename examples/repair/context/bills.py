def split(cents: int, people: int) -> list[int]:
    """Each person's share of a bill, as evenly as whole cents allow."""
    share = cents // people
    return [share] * people
