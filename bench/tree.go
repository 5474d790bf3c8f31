package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
)

const (
	topIgnores = "*.o\n*.log\n*.py[cod]\n*.swp\n*~\n.DS_Store\n.env\n.env.*\n!.env.example\n.idea/\n.venv/\n" +
		"__pycache__/\nnode_modules/\n/build/\n/dist/\ncoverage*.out\n**/testdata/*.tmp\n"
	innerIgnores = "/generated/\n*.cache\n!keep.cache\n"
)

// repository commits a tree of source files, always the same, at repo/tree, and
// returns its folders. There are ten files to a folder, a .gitignore in one
// folder of fifty, and a few links and programs. Half of the files are under
// 3 kB, the mean is about 9 kB, and the largest have a megabyte or so.
func (p *project) repository(files int) ([]string, error) {
	random := rand.New(rand.NewPCG(1, 2))
	text := make([]byte, 4<<20)
	for i := range text {
		const letters = "etaoinshrdlu(){}=.   \t\n"
		text[i] = letters[random.IntN(len(letters))]
	}

	folders := []string{filepath.Join(p.dir, "repo", "tree")}
	for i := range files / 10 {
		// The square favours early folders, which keeps the depth near five.
		parent := folders[int(math.Pow(random.Float64(), 2)*float64(len(folders)))]
		folders = append(folders, filepath.Join(parent, fmt.Sprint("pkg", i)))
	}
	for _, folder := range folders {
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return nil, err
		}
	}
	for i := range files {
		extension := []string{"go", "ts", "py", "c", "md", "json"}[random.IntN(6)]
		name := filepath.Join(folders[random.IntN(len(folders))], fmt.Sprintf("source_file_%d.%s", i, extension))
		size := min(int(3000*math.Exp(1.5*random.NormFloat64())), len(text)/2)
		content := text[random.IntN(len(text)/2):][:size]
		var err error
		switch {
		case i == 0:
			err = os.WriteFile(filepath.Join(folders[0], ".gitignore"), []byte(topIgnores), 0o644)
		case i < len(folders) && i%50 == 0:
			err = os.WriteFile(filepath.Join(folders[i], ".gitignore"), []byte(innerIgnores), 0o644)
		case i%500 == 1:
			err = os.Symlink("..", name)
		case i%100 == 2:
			err = os.WriteFile(name, content, 0o755)
		default:
			err = os.WriteFile(name, content, 0o644)
		}
		if err != nil {
			return nil, err
		}
	}
	return folders, p.commit()
}

// commit makes repo a repository, with one commit of all that it holds.
func (p *project) commit() error {
	git := []string{"git", "-C", "repo", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "core.compression=0", "-c", "maintenance.auto=false"}
	for _, args := range [][]string{{"init"}, {"add", "."}, {"commit", "-m", "Add the tree"}} {
		if _, err := p.output(append(git, args...)...); err != nil {
			return err
		}
	}
	return nil
}

// addBuildOutput creates files that git ignores, as a build would.
func addBuildOutput(folders []string) error {
	for i := 0; i < len(folders); i += 10 {
		if err := os.Mkdir(filepath.Join(folders[i], "__pycache__"), 0o755); err != nil {
			return err
		}
		for _, name := range []string{"main.o", "build.log", "__pycache__/module.pyc"} {
			if err := os.WriteFile(filepath.Join(folders[i], name), []byte(name), 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}
