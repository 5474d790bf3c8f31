package config

const inAPolicy = `It goes in a policy "NAME" block, which a sandbox chooses with policy = policy.NAME.`

// migrationHints has advice for names from Terraform and Compose. A key is the
// enclosing block, which is empty at the top level, and the unknown name.
var migrationHints = map[[2]string]string{
	{"", "data"}:      "sbx has no data sources. Use a variable, or a function such as file().",
	{"", "module"}:    "sbx has no modules. It reads every *.sbx.hcl in the folder, and for_each repeats a sandbox.",
	{"", "provider"}:  `Where sandboxes run is a backend: write backend "NAME" { … }, or leave it out for the defaults.`,
	{"", "resource"}:  `The only resource is a sandbox: write sandbox "NAME" { … }.`,
	{"", "terraform"}: "sbx needs no such block. Remove it.",

	{"sandbox", "environment"}: `Write env = { NAME = "value" }.`,
	{"sandbox", "exec"}:        inAPolicy,
	{"sandbox", "image"}:       `An image needs a backend that runs one: write backend = "docker" and config "docker" { image = … }.`,
	{"sandbox", "limits"}:      inAPolicy,
	{"sandbox", "network"}:     inAPolicy,
	{"sandbox", "provisioner"}: `Write setup "NAME" { run = … }.`,
	{"sandbox", "volumes"}:     `workspace { source = "." } copies a folder in, and shares it with mount = true. A cache block outlives the sandbox.`,
}

// unsupportedFunctionHint has advice for the functions of Terraform that sbx leaves out.
func unsupportedFunctionHint(name string) string {
	switch name {
	case "timestamp", "plantimestamp", "uuid", "bcrypt":
		return "sbx has no function that reads a clock or makes random values, since no plan would ever be empty. Pass the value in a variable."
	case "yamlencode":
		return "sbx has no YAML functions. Use jsonencode: JSON is valid YAML."
	case "yamldecode":
		return "sbx has no YAML functions. Keep the data as JSON, and use jsondecode."
	default:
		return ""
	}
}
