package docker

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

// mountsAccounts reports whether /etc/passwd or /etc/group comes from mounts, and so is not sbx's to change.
func (p blueprint) mountsAccounts() bool {
	return slices.ContainsFunc(p.Mounts, func(m mountSettings) bool { return within("/etc/passwd", m.Target) || within("/etc/group", m.Target) })
}

// imageWithUser returns the blueprint's image, or a commit of it whose /etc/passwd has the
// user. Only a read-only root needs that: in any other, the guest adds the entry.
func (b *backend) imageWithUser(ctx context.Context, e *engine, p blueprint) (image string, err error) {
	name, _, _ := strings.Cut(p.user(), ":")
	if uid, _ := strconv.Atoi(name); uid <= 0 || !p.strict() || p.mountsAccounts() { // a name has to be there already
		return p.image, nil
	}
	res := reservation{ref: p.reservation.ref, name: p.reservation.name, image: p.image}
	if home, err := b.passwdHome(ctx, e, res, p.user()); err != nil || home != "" {
		return p.image, err
	}
	h := helper{reservation: res, succeeded: func(id string) (err error) {
		image, err = e.commit(ctx, containerInfo{id: id})
		return err
	}}
	args := subcommand.PrepareArgs(subcommand.Preparation{User: p.user(), Home: p.home, Register: true})
	err = b.runSubcommand(ctx, e, h.withSubcommand(p.guest, p.origin, args), "adding the user to /etc/passwd")
	return image, err
}
