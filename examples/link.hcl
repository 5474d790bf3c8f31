# A client calls a server. Neither has a network: the link is all they share.
#
#   sbx run -f examples/link.hcl client

sandbox "server" {
  file "hello.txt" { content = "Hello from the server.\n" }

  service "api" {
    command = "python3 -m http.server 8000"
    port    = 8000
    ready { http = "/hello.txt" }
  }
  port "api" { port = 8000 }
}

sandbox "client" {
  command = "curl -fsS $SBX_LINK_API_URL/hello.txt"

  link "api" { to = sandbox.server.ports.api }
}
