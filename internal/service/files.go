package service

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// ReadFiles expands a file block, whose source may be a folder, and returns what a record has of it.
func ReadFiles(block sdk.ServiceFile) (files []sdk.ServiceFile, recorded model.File, err error) {
	recorded.Mode = block.Mode
	if block.Content == model.Unknown {
		recorded.Digest = model.Unknown
		return nil, recorded, nil
	}
	if files, err = expand(block); err != nil {
		return nil, recorded, err
	}
	all := sha256.New()
	for _, file := range files {
		digest := fmt.Sprintf("%x", sha256.Sum256([]byte(file.Content)))
		if file.Source != "" {
			if digest, err = hostpath.SHA256(file.Source); err != nil {
				return nil, recorded, err
			}
		}
		fmt.Fprintf(all, "%q %o %s\n", file.Path, file.Mode, digest)
	}
	recorded.Digest = fmt.Sprintf("%x", all.Sum(nil))
	return files, recorded, nil
}

func expand(block sdk.ServiceFile) (files []sdk.ServiceFile, _ error) {
	if block.Source == "" {
		block.Mode = cmp.Or(block.Mode, 0o644)
		return []sdk.ServiceFile{block}, nil
	}
	root, err := filepath.EvalSymlinks(block.Source)
	if err != nil {
		return nil, err
	}
	err = filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		file := sdk.ServiceFile{Path: path.Join(block.Path, name[len(root):]), Mode: info.Mode().Type() | 0o755}
		switch {
		case info.IsDir():
			// One with entries follows from those, and keeps the mode that the image gave it.
			if entries, err := os.ReadDir(name); err != nil || len(entries) > 0 {
				return err
			}
		case info.Mode()&fs.ModeSymlink != 0:
			file.Content, err = os.Readlink(name)
		case !info.Mode().IsRegular():
			return fmt.Errorf("%s is not a file, a folder or a link", name)
		default:
			// Many images start as root and then become another user, so by default all can read it.
			if info.Mode()&0o100 == 0 {
				file.Mode = 0o644
			}
			file.Source, file.Mode = name, cmp.Or(block.Mode, file.Mode)
		}
		files = append(files, file)
		return err
	})
	return files, err
}
