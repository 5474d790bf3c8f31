FROM sbx.test/postgres
WORKDIR /srv
ENTRYPOINT ["httpd", "-f", "-p"]
CMD ["8000"]
