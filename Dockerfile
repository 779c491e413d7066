FROM python:3.12-slim

# For example: box2d,mujoco,video,wandb
ARG EXTRAS=video

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY agilerl /source/agilerl
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]"

WORKDIR /work
COPY configs configs
# In this form, the command is the process that gets SIGTERM, and saves.
ENTRYPOINT ["agilerl"]
CMD ["--help"]
