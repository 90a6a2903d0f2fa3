# One image for Beam workers, for the Flex Template's launcher and for a CronJob. From the top folder:
#
#   docker build -f launch/Dockerfile -t IMAGE .
#
# Every version comes from launch/requirements.txt. Install the driver from that file too, since a
# worker refuses a job from a driver with other versions.
ARG PYTHON_VERSION=3.11
ARG BEAM_VERSION=2.78.0

FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION} AS beam
# Google publishes the launcher by date and as "latest"; pin a date for repeatable builds.
# hadolint ignore=DL3007
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base:latest AS template

FROM python:${PYTHON_VERSION}-slim
ARG BEAM_VERSION
COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=template /opt/google/dataflow/python_template_launcher /opt/google/dataflow/

COPY launch/requirements.txt /opt/tokenloom/launch/
RUN pip install --no-cache-dir "apache-beam==${BEAM_VERSION}" \
    --requirement /opt/tokenloom/launch/requirements.txt

COPY setup.py pyproject.toml README.md LICENSE /opt/tokenloom/
COPY tokenloom/ /opt/tokenloom/tokenloom/
COPY pipeline/ /opt/tokenloom/pipeline/
COPY transforms/ /opt/tokenloom/transforms/
COPY launch/ /opt/tokenloom/launch/
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --no-deps /opt/tokenloom && pip check

ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/tokenloom/launch/dataflow/template.py
ENTRYPOINT ["/opt/apache/beam/boot"]
