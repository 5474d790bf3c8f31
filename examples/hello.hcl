# One confined sandbox on this machine, with no network.
#
#   sbx apply   -f examples/hello.hcl
#   sbx exec    -f examples/hello.hcl hello -- sh greet.sh
#   sbx destroy -f examples/hello.hcl

variable "name" {
  type    = string
  default = "world"
}

sandbox "hello" {
  command = "sh greet.sh"
  env     = { NAME = var.name }

  file "greet.sh" {
    content = "echo \"Hello, $NAME, from $SBX_SANDBOX.\"\n"
  }
}

output "try" {
  value = "sbx exec -f examples/hello.hcl hello -- sh greet.sh"
}
