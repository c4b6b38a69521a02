//go:build slow || integration

package proxy_test

func init() { chosenEngines = engines }
