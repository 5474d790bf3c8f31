package service

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const mysqlRoot = "root"

// mysqlAccounts is SQL for what the official image makes, with one statement on each line. The
// configuration allows no name or password that needs escaping.
func mysqlAccounts(a model.Access) string {
	lines := []string{
		fmt.Sprintf("CREATE DATABASE IF NOT EXISTS `%s`;", a.Database),
		fmt.Sprintf("ALTER USER 'root'@'localhost' IDENTIFIED BY '%s';", a.Password),
		fmt.Sprintf("CREATE USER 'root'@'%%' IDENTIFIED BY '%s';", a.Password),
		"GRANT ALL ON *.* TO 'root'@'%' WITH GRANT OPTION;",
	}
	if a.User != mysqlRoot {
		lines = append(lines,
			fmt.Sprintf("CREATE USER '%s'@'%%' IDENTIFIED BY '%s';", a.User, a.Password),
			// To GRANT, _ is a wildcard.
			fmt.Sprintf("GRANT ALL ON `%s`.* TO '%s'@'%%';", strings.ReplaceAll(a.Database, "_", `\_`), a.User))
	}
	return strings.Join(lines, "\n")
}

// probeMySQL reads the server's greeting. The one that an image runs while it initialises has no port.
func probeMySQL(ctx context.Context, runtime sdk.Runtime, access model.Access) error {
	const protocolVersion = 10
	conn, err := dial(ctx, runtime, access.Port)
	if err != nil {
		return err
	}
	defer conn.Close()
	var greeting [5]byte // a length, a sequence number, and the version or an error's mark
	if _, err := io.ReadFull(conn, greeting[:]); err != nil {
		return err
	}
	if greeting[4] != protocolVersion {
		return fmt.Errorf("it greets with %#x, not as MySQL does", greeting[4])
	}
	return nil
}
