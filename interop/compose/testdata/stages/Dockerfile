FROM sbx.test/busybox AS compile
ARG EDITION=first
RUN --mount=type=bind,source=pages,target=/pages --mount=type=cache,target=/cache \
    tr a-z A-Z </pages/index.txt >/cache/page && { cat /cache/page; echo "$EDITION edition"; } >/page

FROM sbx.test/busybox AS serve
WORKDIR /srv
RUN --mount=type=bind,from=compile,target=/compiled mkdir -p pages/built && cp /compiled/page pages/built
CMD ["httpd", "-f", "-p", "8000"]

FROM serve AS broken
RUN false
