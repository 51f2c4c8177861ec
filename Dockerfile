FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release \
    && strip target/release/rouse \
    && scripts/image-root target/release/rouse /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin
# A number, so that a kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["rouse"]
