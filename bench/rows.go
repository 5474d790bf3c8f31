package main

func rows(ping string) []row {
	return []row{{
		work: "exec true, localproc", peer: "start a plugin and ping it", target: 2,
		config: `sandbox "box" {}`,
		commands: func(p *project) (ours, theirs []string, err error) {
			return []string{p.sbx, "exec", "box", "--", "true"}, []string{ping}, nil
		},
	}}
}
