package config

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// decodePreset reads the settings that only presets have. known says that service.Preset can be trusted.
func (b instance) decodePreset(service *model.Service, rest *Service, known bool) {
	s, preset := b.scope, service.Preset
	service.User, _ = decode(s, b.attributes["user"], field.identifier)
	service.Database, _ = decode(s, b.attributes["database"], field.identifier)
	rest.Init, _ = decode(s, b.attributes["init"], func(f field, value cty.Value) []string {
		return f.listOf(value, existing("a script or a folder", fileOrFolder))
	})
	password, _ := decode(s, b.attributes["password"], field.password)
	if !known {
		return
	}
	refuse := func(name, detail string) {
		s.errorf(b.attributes[name].Range(), "Invalid "+name, "%s", detail)
	}
	if preset == "" {
		for name, given := range map[string]bool{"user": service.User != "", "password": password.text != "", "database": service.Database != "", "init": len(rest.Init) > 0} {
			if given {
				refuse(name, `It is only for a preset. An image takes its own variables in env, and the user that it runs as in config "PLUGIN".`)
			}
		}
		return
	}
	switch number, err := strconv.Atoi(service.Database); {
	case service.Dir != "":
		refuse("cwd", "A preset runs in its data folder. Remove this.")
	case preset == model.Redis && len(rest.Init) > 0:
		refuse("init", `Redis has no scripts. Fill it in hook "on_ready".`)
	case preset == model.Redis && service.Database != "" && (err != nil || number < 0 || number > 15):
		refuse("database", "A database of Redis is a number from 0 to 15.")
	case preset == model.MySQL && strings.ContainsAny(password.text, `'"\`):
		refuse("password", "MySQL's images cannot set one that has a quote or a backslash.")
	}
	for attribute, variables := range map[string]map[string]string{"env": service.Env, "secrets": rest.Secrets} {
		for _, name := range slices.Sorted(maps.Keys(variables)) {
			if instead := attributeFor(preset, name); instead != "" {
				at := b.attributes[attribute]
				if at == nil { // a sensitive value of env
					at = b.attributes["env"]
				}
				s.errorf(field{expr: at}.keyRange(name), "The preset sets "+name, "Set the service's %s instead.", instead)
			}
		}
	}
	if password.secret {
		rest.Secrets = model.Merge(rest.Secrets, map[string]string{model.PasswordSecret: password.text})
	} else {
		service.Password = password.text
	}
}

// attributeFor names the setting that takes the place of one of an official image's variables, if any.
func attributeFor(preset model.Preset, variable string) string {
	prefixes := map[model.Preset][]string{
		model.Postgres: {"POSTGRES_"}, model.MySQL: {"MYSQL_", "MARIADB_"}, model.Mongo: {"MONGO_INITDB_"}, model.Redis: {"REDIS_"},
	}
	for _, prefix := range prefixes[preset] {
		name, found := strings.CutPrefix(strings.TrimSuffix(variable, "_FILE"), prefix)
		switch {
		case !found:
		case name == "USER" || name == "ROOT_USERNAME":
			return "user"
		case name == "DB" || name == "DATABASE":
			return "database"
		case strings.Contains(name, "PASSWORD"):
			return "password"
		}
	}
	return ""
}

// identifier reads the name of a user or a database, which the images' scripts paste into SQL.
func (f field) identifier(value cty.Value) string {
	name := f.word(value)
	if !regexp.MustCompile(`^\w[\w-]{0,62}$`).MatchString(name) {
		f.failf("It must be up to 63 letters, digits, _ and -.")
	}
	return name
}

type password struct {
	text   string
	secret bool
}

func (f field) password(value cty.Value) password {
	text := f.word(value)
	if strings.ContainsFunc(text, unicode.IsControl) {
		f.failf("It cannot hold a line break or another control character. chomp() removes the end of a file's line.")
	}
	return password{text, value.IsMarked()}
}

// secretPassword is a preset's password if that is sensitive, or else "".
func (s *Sandbox) secretPassword(service model.Service) string {
	if service.Preset == "" {
		return ""
	}
	return s.Services[service.Name].Secrets[model.PasswordSecret]
}

// shareSecretPasswords makes secrets of the variables that give commands a sensitive password.
func (s *Sandbox) shareSecretPasswords() {
	for _, service := range s.Spec.Services {
		if service.Password = s.secretPassword(service); service.Password != "" {
			s.Secrets = model.Merge(service.PasswordVariables(service.Access(model.Seeds{})), s.Secrets)
		}
	}
}
