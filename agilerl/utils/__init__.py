"""AgileRL's spellings. These modules only translate, and nothing else in the package uses them."""

__all__: list[str] = []
