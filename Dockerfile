# The image that every service runs. For agents, build on it and add the programs that tasks need.

# Where the base images come from: `./run stand-ins` makes local ones for when no registry answers.
ARG BASES=library

FROM ${BASES}/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package dunlin

# Microsoft ships the library in its Python wheel.
FROM ${BASES}/python:3.12-slim-bookworm AS onnxruntime
RUN pip install --no-deps --only-binary=:all: --target /wheel "onnxruntime>=1.17" \
    && mkdir /library \
    && mv /wheel/onnxruntime/capi/libonnxruntime.so.* /library/libonnxruntime.so \
    && mv /wheel/onnxruntime/LICENSE /wheel/onnxruntime/ThirdPartyNotices.txt /library

FROM ${BASES}/debian:bookworm-slim
RUN echo 'dunlin:x:10001:10001::/var/lib/dunlin:/usr/sbin/nologin' >>/etc/passwd \
    && echo 'dunlin:x:10001:' >>/etc/group \
    && install --directory --owner 10001 --group 10001 --mode 700 /var/lib/dunlin
# The controller checks the certificate of S3 against these.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=onnxruntime /library /usr/local/lib/dunlin
COPY --from=build /source/target/release/dunlin /usr/local/bin/dunlin
ENV DUNLIN_HOME=/var/lib/dunlin
USER 10001:10001
ENTRYPOINT ["dunlin"]
