;;; acp-agent for Emacs's agent-shell  -*- lexical-binding: t; -*-
;; Add this to your init file, then run M-x agent-shell.

(require 'cl-lib)
(require 'map)

;; The agent rereads open files by itself, to notice your changes. agent-shell would stop Emacs with two questions for
;; each file that has changed on disk. Instead, reload a buffer that has no unsaved text, and leave any other as it is.
(defun acp-agent--read-without-asking (read &rest arguments)
  "Call READ, agent-shell's handler of a file read, with ARGUMENTS."
  (if (not (eq (map-nested-elt (plist-get arguments :state) '(:agent-config :identifier)) 'acp-agent))
      (apply read arguments)
    (when-let* ((path (map-nested-elt (plist-get arguments :acp-request) '(params path)))
                (buffer (find-buffer-visiting path)))
      (with-current-buffer buffer
        (unless (or (buffer-modified-p) (verify-visited-file-modtime))
          (ignore-errors (revert-buffer t t t)))))
    (cl-letf (((symbol-function 'y-or-n-p) #'ignore))
      (apply read arguments))))

(with-eval-after-load 'agent-shell
  (advice-add 'agent-shell--on-fs-read-text-file-request :around #'acp-agent--read-without-asking)
  (add-to-list 'agent-shell-agent-configs
               (agent-shell-make-agent-config
                :identifier 'acp-agent
                :mode-line-name "ACP Agent"
                :buffer-name "ACP Agent"
                :shell-prompt "Agent> "
                :shell-prompt-regexp "Agent> "
                :client-maker (lambda (buffer)
                                (agent-shell--make-acp-client :command "acp-agent" :context-buffer buffer)))))
