ARG BASE_IMAGE=python:3.11-slim
FROM ${BASE_IMAGE} AS dependencies

# "cpu" takes PyTorch's CPU build if its index can be reached. Anything else is options
# for pip: "" takes the CUDA build, and "--no-index" uses only the folder wheels/.
ARG WHEEL_SOURCE=cpu
ARG FEDRNC_TORCH_INDEX=https://download.pytorch.org/whl/cpu

# The dependencies come first, so that a change to the code keeps their layer.
COPY pyproject.toml constraints.txt scripts/cpu-torch wheel[s] /build/
RUN cd /build && python3 -m venv /opt/fedrnc \
 && python3 -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb')); \
print(*p['project']['dependencies'], *p['project']['optional-dependencies']['pretrained'], \
*p['project']['optional-dependencies']['formats'], \
*p['build-system']['requires'], sep='\n')" > needs.txt \
 && export PIP_NO_CACHE_DIR=1 && options=${WHEEL_SOURCE} \
 && if [ "$options" = cpu ]; then \
        options= && bash cpu-torch /opt/fedrnc/bin/python constraints.txt; \
    fi \
 && /opt/fedrnc/bin/pip install --find-links . $options \
        --constraint constraints.txt --requirement needs.txt

# A second stage leaves the wheels behind.
FROM ${BASE_IMAGE}
COPY --from=dependencies /opt/fedrnc /opt/fedrnc
COPY pyproject.toml README.md LICENSE /build/
COPY fedrnc /build/fedrnc
RUN /opt/fedrnc/bin/pip install --no-cache-dir --no-index --no-deps --no-build-isolation /build \
 && install -d -m 1777 /state

# Any user id may run the image, so that it can match the owner of the mounted keys.
ENV PATH=/opt/fedrnc/bin:$PATH HOME=/tmp USER=fedrnc FLWR_HOME=/state XDG_CACHE_HOME=/state/cache \
    XDG_DATA_HOME=/state/share FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
USER 1000:1000
WORKDIR /tmp
ENTRYPOINT ["fedrnc"]
