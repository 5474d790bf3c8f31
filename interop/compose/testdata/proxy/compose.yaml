x-server: &server
  image: sbx.test/busybox
  working_dir: /tmp
  command: sh -c 'mkdir -p www/cgi-bin && cp /peer www/cgi-bin && echo "I am $$NAME" >www/name && exec httpd -f -p 8000 -h www'
  configs:
    - { source: peer, mode: 0555 }

services:
  proxy:
    image: sbx.test/busybox
    command: httpd -f -p 80 -h /www
    ports: ["8080:80"]
    volumes: [./proxy.conf:/etc/proxy.conf:ro, ./forward:/www/cgi-bin/to:ro]
    depends_on: [blue, green]
  blue:
    <<: *server
    environment: { NAME: blue, PEER: green }
  green:
    <<: *server
    environment: { NAME: green, PEER: blue }

configs:
  peer:
    content: |
      #!/bin/sh
      printf 'Content-Type: text/plain\r\n\r\n'
      echo "$$NAME heard: $$(wget -qO- http://$$PEER:8000/name)"
