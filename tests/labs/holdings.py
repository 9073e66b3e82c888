"""Counting what an object keeps, so that a leak shows in a few turns of a loop and not in months."""


def holdings(root):
    """The entries of every collection that it reaches through Spareplan's own objects."""
    entries, waiting, seen = 0, [root], set()
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, dict | list | set):
            entries += len(each)
            waiting += each.values() if isinstance(each, dict) else each
        elif type(each).__module__.startswith("spareplan."):
            waiting += getattr(each, "__dict__", {}).values()
    return entries
