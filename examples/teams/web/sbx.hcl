# This team takes the platform's sandbox as it is.
#
#   sbx run -C examples/teams/web team/box

module "team" {
  source    = "../platform"
  workspace = path.root
}
