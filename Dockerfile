FROM python:3.13-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# The slim image has no bytecode for its standard library, and a non-root peer couldn't save any.
RUN python -m compileall -q -x 'site-packages|lib2to3|/tests?/' \
        "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

# A new named volume takes its owner and mode from the folder that it is mounted on.
RUN groupadd --gid 10001 peermv \
    && useradd --uid 10001 --gid peermv --create-home --no-log-init peermv \
    && install -d -o peermv -g peermv -m 750 /config/peermv /work \
    && install -d -o peermv -g peermv -m 755 /store

# The dependencies have a layer of their own, which a change to the code leaves alone.
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        > requirements.txt \
    && pip install --quiet -c constraints.txt -r requirements.txt

COPY README.md ./
COPY peermv peermv
COPY docker /opt/peermv
RUN pip install --quiet --no-deps . \
    && python /opt/peermv/warm_up.py \
    && chmod -R a+rX /opt/peermv /work

# `run --user` gives an id that has no home. Any id can write the caches, but only 10001 /config/peermv and /store.
ENV XDG_CONFIG_HOME=/config XDG_DATA_HOME=/store XDG_CACHE_HOME=/tmp/cache MPLCONFIGDIR=/tmp/matplotlib PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /work
CMD ["peermv", "--help"]
