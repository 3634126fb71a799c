# To build the image, run this in the project's root folder:
#   docker buildx build --platform linux/amd64,linux/arm64 -f envs/Dockerfile \
#       --build-arg BASE=<image> --tag <your image> --push .
# BASE must exist for both platforms. It needs Python 3.11 or newer, and CUDA builds of torch (2.11
# or newer) and torchvision. The default needs NVIDIA's driver 580.65.06 or newer.
ARG BASE=nvcr.io/nvidia/pytorch:26.02-py3
FROM ${BASE}

ARG TARGETARCH
ARG KUBECTL=v1.34.3
ARG KUBECTL_MIRROR=https://dl.k8s.io
ADD --chmod=755 ${KUBECTL_MIRROR}/release/${KUBECTL}/bin/linux/${TARGETARCH}/kubectl /usr/local/bin/

# Nothing goes under /root, and there is no entry point, so that Apptainer can run this as any user.
COPY . /opt/timetrial
RUN bash /opt/timetrial/envs/install-beside-torch.sh
# torch and Snakemake need a user name, and the id that a container runs as may have none.
ENV USERNAME=container-user
ENTRYPOINT []
CMD ["timetrial", "--help"]
