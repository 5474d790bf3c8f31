# Test an app against PostgreSQL and Redis. Nothing is left afterwards.
#
#   sbx run -f examples/app/sbx.hcl test
#   sbx run -f examples/app/sbx.hcl test --var backend=docker

variable "backend" { default = "localproc" }
variable "images" {
  default = { app = "python:3-slim", postgres = "postgres:17", redis = "redis:7" }
  type    = map(string)
}

sandbox "test" {
  backend = var.backend
  command = "python3 -m unittest -v"

  config "docker" { image = var.images.app }
  workspace { source = "." }

  service "db" {
    preset = "postgres"
    config "docker" { image = var.images.postgres }
  }
  service "cache" {
    preset = "redis"
    config "docker" { image = var.images.redis }
  }
  hook "on_ready" { run = "python3 links.py migrate" }
}
