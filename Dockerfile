FROM rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nginx-light nghttp2-client \
    && rustup component add llvm-tools
WORKDIR /source
COPY . .
RUN scripts/build-release \
    && strip target/release/rouse \
    && scripts/image-root /image target/release/rouse

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin
# A number, so that a kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["rouse"]
