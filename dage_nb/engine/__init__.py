"""The pure scheduler, the asyncio runner around it, and the events of a run."""
