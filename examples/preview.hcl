# Serve a page from a sandbox with no network. It stays up after sbx exits.
#
#   sbx apply -f examples/preview.hcl

sandbox "preview" {
  file "index.html" { content = "<h1>A preview</h1>\n" }

  service "web" {
    command = "python3 -m http.server 8000"
    port    = 8000
  }
  port "web" { port = 8000 }

  lifecycle { ttl = "2h" }
}

output "url" { value = sandbox.preview.ports.web.url }
