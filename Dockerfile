FROM python:3.11-slim

# Any user may write the caches: under compose the coordinator runs as the results' owner.
ENV HOME=/cache NUMBA_CACHE_DIR=/cache/numba PYTHONUNBUFFERED=1
RUN useradd --uid 1000 --no-create-home gossipnet \
    && mkdir -m 777 /cache /study /results && mkdir -p /run/gossipnet

# Dependencies first, so that a change to the code does not install them again.
COPY pyproject.toml /source/
RUN python -c "import tomllib; print(*tomllib.load(open('/source/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > /source/needs \
    && pip install --no-cache-dir -r /source/needs
COPY . /source
RUN pip install --no-cache-dir --no-deps /source && rm -r /source \
    && gossipnet run quickstart --set rounds=20 --no-report --out /tmp/warm \
    && python -c "import matplotlib.font_manager" \
    && rm -r /tmp/warm && chmod -R a+rwX /cache

USER gossipnet
WORKDIR /study
ENTRYPOINT ["gossipnet"]
