# This team has one of the platform's sandboxes for each pipeline.
#
#   sbx run -C examples/teams/data team/box
#   sbx run -C examples/teams/data team.daily/box

module "team" {
  source   = "../platform"
  for_each = toset(["daily", "hourly"])

  workspace = path.root
  env       = { PIPELINE = each.key }
}

output "ids" { value = { for pipeline, team in module.team : pipeline => team.id } }
