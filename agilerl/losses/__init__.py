"""Pure tensor functions. Each keeps the member axis first, and reduces over nothing else."""

__all__: list[str] = []
