package convert

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Services of one sandbox share its ports, and a link is for one port. So the layout needs what Compose
// does not: the ports that each container listens on. This file finds them.

// usualPorts returns where a well-known image listens, unless it is told otherwise.
func usualPorts(image string) []string {
	name, tag, _ := strings.Cut(path.Base(strings.Split(image, "@")[0]), ":")
	if name == "php" {
		name += "-" + regexp.MustCompile(`apache|fpm`).FindString(tag)
	}
	if (name == "wordpress" || name == "nextcloud" || name == "drupal") && strings.Contains(tag, "fpm") {
		name = "php-fpm"
	}
	for ports, names := range map[string]string{
		"5432": "postgres postgresql postgis pgvector timescaledb", "3306": "mysql mariadb percona mysql-server", "1433": "azure-sql-edge",
		"6379": "redis valkey redis-stack-server", "27017": "mongo mongodb", "11211": "memcached", "5672": "rabbitmq", "4222": "nats",
		"9200": "elasticsearch opensearch", "5601": "kibana", "9042": "cassandra", "2181": "zookeeper", "9092": "kafka", "9090": "prometheus",
		"80": "nginx httpd caddy php-apache wordpress nextcloud drupal phpmyadmin pgadmin4", "9000": "php-fpm minio", "3000": "grafana",
		"8080": "adminer tomcat keycloak nginx-unprivileged", "1025 8025": "mailhog mailpit", "4566": "localstack", "8123 9000": "clickhouse clickhouse-server",
	} {
		if slices.Contains(strings.Fields(names), name) {
			return strings.Fields(ports)
		}
	}
	return nil
}

// isStore reports whether a container is a database or the like, which others tend to need as they start.
func (k *container) isStore() bool {
	return k.build == nil && len(k.needs) == 0 && slices.ContainsFunc(k.ports, func(p *port) bool {
		return slices.Contains([]int{1433, 3306, 5432, 5672, 6379, 9042, 9092, 9200, 27017}, p.number)
	})
}

// expose adds ports such as 80, 80/tcp and 8000-8010, unless the container has them.
func (c *converter) expose(k *container, text string, certain bool) {
	const widest = 32
	text, protocol, _ := strings.Cut(text, "/")
	from, to, isRange := strings.Cut(c.now(text), "-")
	first, err := strconv.Atoi(from)
	last, _ := strconv.Atoi(cmp.Or(to, from))
	for number := first; err == nil && number > 0 && number <= min(last, first+widest, 65535) && protocol != "udp"; number++ {
		if isRange {
			if hasVariable(text) {
				return
			}
			text = strconv.Itoa(number)
		}
		if at := slices.IndexFunc(k.ports, func(p *port) bool { return p.number == number && !p.udp }); at >= 0 {
			k.ports[at].certain = k.ports[at].certain || certain
		} else {
			k.ports = append(k.ports, &port{target: text, number: number, certain: certain})
		}
	}
}

// settingsText returns the container's variables and command. Env files are left out, so that nothing is derived from them.
func (k *container) settingsText() string {
	var values []string
	for _, name := range slices.Sorted(maps.Keys(k.env)) {
		values = append(values, k.env[name])
	}
	return strings.Join(slices.Concat(values, k.entrypoint, k.command), "\n")
}

// configuration returns the text of the small files that configure a container, such as a proxy's.
func (c *converter) configuration(k *container) string {
	const largest = 64 << 10
	var sources []string
	for _, b := range k.binds {
		sources = append(sources, c.now(b.source))
	}
	if k.build != nil {
		sources = append(sources, c.now(k.build.context))
	}
	var text strings.Builder
	for _, f := range k.files {
		text.WriteString(f.content + "\n")
		sources = append(sources, c.now(f.source))
	}
	isConfiguration := regexp.MustCompile(`(?i)(^|\.)(conf|cfg|config|toml|template|Caddyfile|vcl)$|^(prometheus|traefik|envoy)\.ya?ml$`).MatchString
	for _, source := range sources {
		names := []string{source}
		entries, _ := os.ReadDir(source) // none, if it is a file
		for _, entry := range entries {
			names = append(names, filepath.Join(source, entry.Name()))
		}
		for _, name := range names {
			if info, err := os.Stat(name); err == nil && info.Size() < largest && isConfiguration(info.Name()) {
				content, _ := readFile(name)
				text.Write(append(content, '\n'))
			}
		}
	}
	return regexp.MustCompile(`(?m)^\s*#.*$`).ReplaceAllString(text.String(), "")
}

func (k *container) namePattern() string {
	var names []string
	for _, name := range k.hostNames() {
		names = append(names, regexp.QuoteMeta(name))
	}
	return "(?:" + strings.Join(names, "|") + ")"
}

func (c *converter) findPorts(s *stack) {
	var texts []string
	own := map[*container]string{}
	for _, k := range s.containers {
		own[k] = k.settingsText() + "\n" + c.configuration(k)
		texts = append(texts, own[k])
	}
	all := strings.Join(texts, "\n")
	add := func(k *container, pattern, text string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			c.expose(k, match[1], false)
		}
	}
	for _, k := range s.containers {
		if !k.serves {
			continue
		}
		add(k, `(?m)(?:^|[^\w.:-])`+k.namePattern()+`:(\d{2,5})(?:$|[^\w.@-])`, all)
		add(k, `server\.port:(\d+)`, fmt.Sprint(k.labels))
		add(k, `(?m)^\s*listen\s+(?:\S*:)?(\d+)`, own[k])
		add(k, `(?:localhost|127\.0\.0\.1):(\d+)`, strings.Join(k.health.words(), " "))
		if regexp.MustCompile(`(?m)http://` + k.namePattern() + `(?:$|[/;"'\s])`).MatchString(all) {
			c.expose(k, "80", false)
		}
		image := c.byDefault(k.image)
		if k.build != nil {
			image = k.build.stage.base
			if len(k.ports) == 0 && k.command == nil { // with another command it is a worker
				for _, exposed := range k.build.stage.exposes {
					c.expose(k, exposed, false)
				}
			}
		}
		// With no other hint, or one that agrees. A tool's image is also used for its client.
		usual := usualPorts(image)
		asServer := k.entrypoint == nil && !k.completes && (len(k.command) == 0 || strings.HasPrefix(k.command[0], "-") || len(k.needs) == 0)
		if usual != nil && asServer && (len(k.ports) == 0 || slices.ContainsFunc(k.ports, func(p *port) bool { return slices.Contains(usual, p.target) })) {
			moved := regexp.MustCompile(`(?i)port|listen|bind|(^|\s)-p\b|\.conf`).MatchString(fmt.Sprint(k.env, k.command) + c.configuration(k))
			for _, number := range usual {
				c.expose(k, number, k.build == nil && k.envFiles == nil && !moved && !k.idles())
			}
		}
	}
	for _, k := range s.containers {
		for _, twin := range s.containers {
			if len(k.ports) == 0 && c.areTwins(k, twin) {
				for _, p := range twin.ports {
					c.expose(k, p.target, false)
				}
			}
		}
	}
}

// areTwins reports whether two containers run the same program in the same way.
func (c *converter) areTwins(a, b *container) bool {
	program := func(k *container) string {
		if k.build != nil {
			return c.source(fmt.Sprint(k.build.context, k.build.dockerfile, k.build.target, k.entrypoint, k.command))
		}
		return c.source(fmt.Sprint(k.image, k.entrypoint, k.command))
	}
	return a != b && a.serves && b.serves && program(a) == program(b)
}
