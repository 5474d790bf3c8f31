# This team allows one more host, and puts a sandbox of its own under the same policy.
#
#   sbx run -C examples/teams/api team/box
#   sbx run -C examples/teams/api lint

module "team" {
  source    = "../platform"
  workspace = path.root
  hosts     = ["payments.example.com"]
}

sandbox "lint" {
  policy  = module.team.strict
  command = "sh -n test.sh && echo 'The script parses.'"

  workspace { source = "." }
}
