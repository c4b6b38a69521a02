package pgtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Certificate is a key pair, good for a server or a client, with the authority
// that was made to sign it.
type Certificate struct {
	CertPEM, KeyPEM, CAPEM    []byte
	CertFile, KeyFile, CAFile string
	// Pair and Roots are the same, ready for a tls.Config.
	Pair  tls.Certificate
	Roots *x509.CertPool
}

// NewCertificate is IssueCertificate, with files that last as long as the test.
func NewCertificate(tb testing.TB, names ...string) *Certificate {
	tb.Helper()
	c, err := IssueCertificate(names...)
	Must(tb, err)
	dir := tb.TempDir()
	c.CertFile, c.KeyFile, c.CAFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), filepath.Join(dir, "ca.pem")
	for path, text := range map[string][]byte{c.CertFile: c.CertPEM, c.KeyFile: c.KeyPEM, c.CAFile: c.CAPEM} {
		Must(tb, os.WriteFile(path, text, 0o600))
	}
	return c
}

// IssueCertificate issues a certificate for names: by default, localhost and
// 127.0.0.1. The first is also its common name. It writes no files.
func IssueCertificate(names ...string) (*Certificate, error) {
	if len(names) == 0 {
		names = []string{"localhost", host}
	}
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority " + rand.Text()},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: names[0]}, KeyUsage: x509.KeyUsageDigitalSignature}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, name)
		}
	}
	authorityKey, authorityErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	leafKey, leafErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(authorityErr, leafErr); err != nil {
		return nil, err
	}
	c := &Certificate{Roots: x509.NewCertPool()}
	c.CAPEM, authorityErr = sign(authority, authorityKey, authority, authorityKey)
	c.CertPEM, leafErr = sign(leaf, leafKey, authority, authorityKey)
	keyDER, err := x509.MarshalPKCS8PrivateKey(leafKey)
	if err := errors.Join(authorityErr, leafErr, err); err != nil {
		return nil, err
	}
	c.KeyPEM = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	c.Roots.AppendCertsFromPEM(c.CAPEM)
	c.Pair, err = tls.X509KeyPair(c.CertPEM, c.KeyPEM)
	return c, err
}

func sign(subject *x509.Certificate, key *ecdsa.PrivateKey, issuer *x509.Certificate, issuerKey *ecdsa.PrivateKey) ([]byte, error) {
	subject.NotBefore, subject.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	der, err := x509.CreateCertificate(rand.Reader, subject, issuer, key.Public(), issuerKey)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), err
}
