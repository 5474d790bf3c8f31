package main

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

// The guest adds a missing user to /etc/passwd. Where it cannot write there, an init container
// adds the user to copies, which are mounted over the image's files.

const (
	accountsDir = "accounts" // in the volume at binPath

	// The twin cannot mount single files, as no ephemeral container can. It gets a copy of all of /etc.
	etcVolume = "etc"
	etcPath   = privatePath + "/" + etcVolume // in the main container
)

// wantsImageUser reports whether an init container must find out the image's USER, which
// the API does not give.
func (s spec) wantsImageUser() bool { return s.User == "" && s.RunAs == "" }

func (s spec) copiesAccounts() bool { return s.strict() || s.RunAs != "" }

// userArgs is the subcommand that must run in the image before the guest does, if any.
func (s spec) userArgs() []string {
	switch {
	case s.copiesAccounts():
		return subcommand.CopyAccountsArgs(userPath, binPath+"/"+accountsDir, s.User, homePath)
	case s.wantsImageUser():
		return subcommand.WriteUserArgs(userPath)
	default:
		return nil
	}
}

// accountMounts are the main container's.
func (s spec) accountMounts() (mounts []corev1.VolumeMount) {
	if !s.copiesAccounts() {
		return nil
	}
	for _, name := range []string{"passwd", "group"} {
		mounts = append(mounts, corev1.VolumeMount{Name: "bin", SubPath: accountsDir + "/" + name, MountPath: "/etc/" + name, ReadOnly: true})
	}
	return append(mounts, corev1.VolumeMount{Name: etcVolume, MountPath: etcPath})
}

// twinAccountMounts is empty if the image has the user.
func (c *cluster) twinAccountMounts(ctx context.Context, x sandboxPod) ([]corev1.VolumeMount, error) {
	if !slices.ContainsFunc(x.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == etcVolume }) {
		return nil, nil // an earlier version made the pod
	}
	copied, err := c.runSubcommand(ctx, x, mainContainer, subcommand.CopyEtcArgs(binPath+"/"+accountsDir, etcPath))
	if err != nil || copied == "" {
		return nil, err
	}
	return []corev1.VolumeMount{{Name: etcVolume, MountPath: "/etc", ReadOnly: true}}, nil
}
